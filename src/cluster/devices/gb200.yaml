format: tutti-device
version: 1
name: gb200
alias: gb200
family: blackwell
relative: gb200                # Its own kernels were timed
peak_tflops: 2500              # NVIDIA GB200 NVL72: 180 PFLOP/s dense for 72
fp8_tflops: 5000               # NVIDIA GB200 NVL72: 360 PFLOP/s dense for 72
fp4_tflops: 10000              # NVIDIA GB200 NVL72: 720 PFLOP/s dense for 72
fp32_tflops: 80                # NVIDIA Blackwell data sheet
memory_gib: 184.0              # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 8000          # NVIDIA Blackwell data sheet
cache_mib: 126                 # CUDA's device properties
multiprocessors: 152           # CUDA's device properties
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 1200                  # NVIDIA Blackwell data sheet
host_gb_per_s: 225             # NVLink-C2C, one direction: 450 GB/s for two GPUs
gpu_link: nvswitch             # NVIDIA GB200 NVL72
gpu_link_gb_per_s: 900         # NVIDIA Blackwell data sheet, one direction
gpus_per_node: 4               # NVIDIA GB200 NVL72
nvlink_domain: 72              # NVIDIA GB200 NVL72
network: infiniband            # NVIDIA GB200 NVL72
network_gbps: 1600             # NVIDIA GB200 NVL72
