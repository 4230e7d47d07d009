format: tutti-device
version: 1
name: a100-pcie-80gb
alias: a100-pcie
family: ampere
relative: a100-pcie-80gb       # Its own kernels were timed
peak_tflops: 312               # NVIDIA A100 data sheet, dense
fp8_tflops: 0                  # NVIDIA A100 data sheet lists none
fp4_tflops: 0                  # NVIDIA A100 data sheet lists none
fp32_tflops: 19.5              # NVIDIA A100 data sheet
memory_gib: 79.2               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 1935          # NVIDIA A100 data sheet
cache_mib: 40                  # NVIDIA A100 Tensor Core GPU Architecture whitepaper
multiprocessors: 108           # NVIDIA A100 Tensor Core GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 300                   # NVIDIA A100 data sheet
host_gb_per_s: 32              # PCIe 4.0 x16: NVIDIA A100 data sheet
gpu_link: pcie                 # Without the NVLink bridge, which joins pairs only
gpu_link_gb_per_s: 32          # The host link
gpus_per_node: 8               # Assumed: a common server
nvlink_domain: 8               # Assumed: a common server
network: infiniband            # Assumed: a common server
network_gbps: 200              # Assumed: a common server
