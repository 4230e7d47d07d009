format: tutti-device
version: 1
name: b300
alias: b300
family: blackwell
relative: b200                 # The nearest other device with timed kernels
peak_tflops: 2250              # NVIDIA Blackwell Ultra data sheet, dense
fp8_tflops: 4500               # NVIDIA Blackwell Ultra data sheet, dense
fp4_tflops: 13500              # NVIDIA HGX B300: 108 PFLOP/s dense for 8
fp32_tflops: 75                # NVIDIA Blackwell Ultra data sheet
memory_gib: 267.7              # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 7700          # NVIDIA Blackwell Ultra data sheet
cache_mib: 126                 # Assumed: the B200's
multiprocessors: 148           # Assumed: the B200's
exponentials: 32               # NVIDIA, "Inside NVIDIA Blackwell Ultra": twice Blackwell's
power_w: 1100                  # NVIDIA Blackwell Ultra data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: the CPUs of NVIDIA DGX B300
gpu_link: nvswitch             # NVIDIA DGX B300
gpu_link_gb_per_s: 900         # NVIDIA Blackwell Ultra data sheet, one direction
gpus_per_node: 8               # NVIDIA DGX B300
nvlink_domain: 8               # NVIDIA DGX B300
network: infiniband            # NVIDIA DGX B300
network_gbps: 6400             # NVIDIA DGX B300
