format: tutti-device
version: 1
name: h100-pcie-80gb
alias: h100-pcie
family: hopper
relative: h100-sxm-80gb        # The nearest other device with timed kernels
peak_tflops: 756               # NVIDIA H100 data sheet, dense
fp8_tflops: 1513               # NVIDIA H100 data sheet, dense
fp4_tflops: 0                  # NVIDIA H100 data sheet lists none
fp32_tflops: 51                # NVIDIA H100 data sheet
memory_gib: 79.2               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 2000          # NVIDIA H100 data sheet
cache_mib: 50                  # NVIDIA H100 Tensor Core GPU Architecture whitepaper
multiprocessors: 114           # NVIDIA H100 Tensor Core GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 350                   # NVIDIA H100 data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: NVIDIA H100 data sheet
gpu_link: pcie                 # Without the NVLink bridge, which joins pairs only
gpu_link_gb_per_s: 64          # The host link
gpus_per_node: 8               # Assumed: a common server
nvlink_domain: 8               # Assumed: a common server
network: infiniband            # Assumed: a common server
network_gbps: 400              # Assumed: a common server
