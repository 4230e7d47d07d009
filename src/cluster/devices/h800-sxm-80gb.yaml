format: tutti-device
version: 1
name: h800-sxm-80gb
alias: h800
family: hopper
relative: h100-sxm-80gb        # The nearest other device with timed kernels
peak_tflops: 989               # NVIDIA H800 data sheet, dense
fp8_tflops: 1979               # NVIDIA H800 data sheet, dense
fp4_tflops: 0                  # NVIDIA H800 data sheet lists none
fp32_tflops: 67                # NVIDIA H800 data sheet
memory_gib: 79.2               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 3350          # NVIDIA H800 data sheet
cache_mib: 50                  # The H100's chip
multiprocessors: 132           # The H100's chip
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 700                   # NVIDIA H800 data sheet
host_gb_per_s: 64              # PCIe 5.0 x16: NVIDIA H800 data sheet
gpu_link: nvswitch             # NVIDIA HGX H800
gpu_link_gb_per_s: 200         # NVIDIA H800 data sheet, one direction
gpus_per_node: 8               # NVIDIA HGX H800
nvlink_domain: 8               # NVIDIA HGX H800
network: infiniband            # Assumed: it depends on the site
network_gbps: 3200             # Assumed: it depends on the site
