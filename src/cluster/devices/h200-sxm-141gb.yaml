format: tutti-device
version: 1
name: h200-sxm-141gb
alias: h200
family: hopper
relative: h200-sxm-141gb       # Its own kernels were timed
peak_tflops: 989               # NVIDIA H200 data sheet, dense
fp8_tflops: 1979               # NVIDIA H200 data sheet, dense
fp4_tflops: 0                  # NVIDIA H200 data sheet lists none
fp32_tflops: 67                # NVIDIA H200 data sheet
memory_gib: 139.8              # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 4800          # NVIDIA H200 data sheet
cache_mib: 50                  # The H100's chip
multiprocessors: 132           # The H100's chip
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 700                   # NVIDIA H200 data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: NVIDIA H200 data sheet
gpu_link: nvswitch             # NVIDIA DGX H200
gpu_link_gb_per_s: 450         # NVIDIA H200 data sheet, one direction
gpus_per_node: 8               # NVIDIA DGX H200
nvlink_domain: 8               # NVIDIA DGX H200
network: infiniband            # NVIDIA DGX H200
network_gbps: 3200             # NVIDIA DGX H200
