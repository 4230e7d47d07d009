format: tutti-device
version: 1
name: v100-sxm-32gb
alias: v100
family: volta
relative: a100-sxm-80gb        # The nearest other device with timed kernels
peak_tflops: 125               # NVIDIA V100 data sheet, dense
fp8_tflops: 0                  # NVIDIA V100 data sheet lists none
fp4_tflops: 0                  # NVIDIA V100 data sheet lists none
fp32_tflops: 15.7              # NVIDIA V100 data sheet
memory_gib: 31.7               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 900           # NVIDIA V100 data sheet
cache_mib: 6                   # NVIDIA Tesla V100 GPU Architecture whitepaper
multiprocessors: 80            # NVIDIA Tesla V100 GPU Architecture whitepaper
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 300                   # NVIDIA V100 data sheet
host_gb_per_s: 16              # PCIe 3.0 x16: NVIDIA V100 data sheet
gpu_link: nvlink               # NVIDIA DGX-1
gpu_link_gb_per_s: 150         # NVIDIA V100 data sheet, one direction
gpus_per_node: 8               # NVIDIA DGX-1
nvlink_domain: 8               # NVIDIA DGX-1
network: infiniband            # NVIDIA DGX-1
network_gbps: 400              # NVIDIA DGX-1
