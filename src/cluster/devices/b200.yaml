format: tutti-device
version: 1
name: b200
alias: b200
family: blackwell
relative: b200                 # Its own kernels were timed
peak_tflops: 2250              # NVIDIA Blackwell data sheet, dense
fp8_tflops: 4500               # NVIDIA Blackwell data sheet, dense
fp4_tflops: 9000               # NVIDIA Blackwell data sheet, dense
fp32_tflops: 75                # NVIDIA Blackwell data sheet
memory_gib: 178.4              # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 7700          # NVIDIA Blackwell data sheet
cache_mib: 126                 # CUDA's device properties
multiprocessors: 148           # CUDA's device properties
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 1000                  # NVIDIA Blackwell data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: NVIDIA Blackwell data sheet
gpu_link: nvswitch             # NVIDIA DGX B200
gpu_link_gb_per_s: 900         # NVIDIA Blackwell data sheet, one direction
gpus_per_node: 8               # NVIDIA DGX B200
nvlink_domain: 8               # NVIDIA DGX B200
network: infiniband            # NVIDIA DGX B200
network_gbps: 3200             # NVIDIA DGX B200
