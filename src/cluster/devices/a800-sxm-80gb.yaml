format: tutti-device
version: 1
name: a800-sxm-80gb
alias: a800
family: ampere
relative: a100-sxm-80gb        # The nearest other device with timed kernels
peak_tflops: 312               # NVIDIA A800 data sheet, dense
fp8_tflops: 0                  # NVIDIA A800 data sheet lists none
fp4_tflops: 0                  # NVIDIA A800 data sheet lists none
fp32_tflops: 19.5              # NVIDIA A800 data sheet
memory_gib: 79.2               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 2039          # NVIDIA A800 data sheet
cache_mib: 40                  # The A100's chip
multiprocessors: 108           # The A100's chip
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 400                   # NVIDIA A800 data sheet
host_gb_per_s: 32              # PCIe 4.0 x16: NVIDIA A800 data sheet
gpu_link: nvswitch             # NVIDIA HGX A800
gpu_link_gb_per_s: 200         # NVIDIA A800 data sheet, one direction
gpus_per_node: 8               # NVIDIA HGX A800
nvlink_domain: 8               # NVIDIA HGX A800
network: infiniband            # Assumed: it depends on the site
network_gbps: 800              # Assumed: it depends on the site
