format: tutti-device
version: 1
name: gb300
alias: gb300
family: blackwell
relative: gb200                # The nearest other device with timed kernels
peak_tflops: 2500              # NVIDIA GB300 NVL72: 180 PFLOP/s dense for 72
fp8_tflops: 5000               # NVIDIA GB300 NVL72: 360 PFLOP/s dense for 72
fp4_tflops: 15000              # NVIDIA GB300 NVL72: 1,080 PFLOP/s dense for 72
fp32_tflops: 80                # NVIDIA Blackwell Ultra data sheet
memory_gib: 276.5              # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 8000          # NVIDIA Blackwell Ultra data sheet
cache_mib: 126                 # Assumed: the GB200's
multiprocessors: 152           # Assumed: the GB200's
exponentials: 32               # NVIDIA, "Inside NVIDIA Blackwell Ultra": twice Blackwell's
power_w: 1400                  # NVIDIA Blackwell Ultra data sheet
host_gb_per_s: 225             # NVLink-C2C, one direction: 450 GB/s for two GPUs
gpu_link: nvswitch             # NVIDIA GB300 NVL72
gpu_link_gb_per_s: 900         # NVIDIA Blackwell Ultra data sheet, one direction
gpus_per_node: 4               # NVIDIA GB300 NVL72
nvlink_domain: 72              # NVIDIA GB300 NVL72
network: infiniband            # NVIDIA GB300 NVL72
network_gbps: 3200             # NVIDIA GB300 NVL72
