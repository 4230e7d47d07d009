format: tutti-device
version: 1
name: a100-sxm-80gb
alias: a100
family: ampere
relative: a100-sxm-80gb        # Its own kernels were timed
peak_tflops: 312               # NVIDIA A100 data sheet, dense
fp8_tflops: 0                  # NVIDIA A100 data sheet lists none
fp4_tflops: 0                  # NVIDIA A100 data sheet lists none
fp32_tflops: 19.5              # NVIDIA A100 data sheet
memory_gib: 79.2               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 2039          # NVIDIA A100 data sheet
cache_mib: 40                  # NVIDIA A100 Tensor Core GPU Architecture whitepaper
multiprocessors: 108           # NVIDIA A100 Tensor Core GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 400                   # NVIDIA A100 data sheet
host_gb_per_s: 32              # PCIe 4.0 x16: NVIDIA A100 data sheet
gpu_link: nvswitch             # NVIDIA DGX A100
gpu_link_gb_per_s: 300         # NVIDIA A100 data sheet, one direction
gpus_per_node: 8               # NVIDIA DGX A100
nvlink_domain: 8               # NVIDIA DGX A100
network: infiniband            # NVIDIA DGX A100
network_gbps: 1600             # NVIDIA DGX A100
