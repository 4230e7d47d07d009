format: tutti-device
version: 1
name: h100-sxm-80gb
alias: h100
family: hopper
relative: h100-sxm-80gb        # Its own kernels were timed
peak_tflops: 989               # NVIDIA H100 data sheet, dense
fp8_tflops: 1979               # NVIDIA H100 data sheet, dense
fp4_tflops: 0                  # NVIDIA H100 data sheet lists none
fp32_tflops: 67                # NVIDIA H100 data sheet
memory_gib: 79.2               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 3350          # NVIDIA H100 data sheet
cache_mib: 50                  # NVIDIA H100 Tensor Core GPU Architecture whitepaper
multiprocessors: 132           # NVIDIA H100 Tensor Core GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 700                   # NVIDIA H100 data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: NVIDIA H100 data sheet
gpu_link: nvswitch             # NVIDIA DGX H100
gpu_link_gb_per_s: 450         # NVIDIA H100 data sheet, one direction
gpus_per_node: 8               # NVIDIA DGX H100
nvlink_domain: 8               # NVIDIA DGX H100
network: infiniband            # NVIDIA DGX H100
network_gbps: 3200             # NVIDIA DGX H100
