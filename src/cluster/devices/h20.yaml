format: tutti-device
version: 1
name: h20
alias: h20
family: hopper
relative: h200-sxm-141gb       # The nearest other device with timed kernels
peak_tflops: 148               # Press reports (no public data sheet), dense
fp8_tflops: 296                # Press reports (no public data sheet), dense
fp4_tflops: 0                  # Hopper has none
fp32_tflops: 44                # Press reports (no public data sheet)
memory_gib: 95.0               # What CUDA offers of the stated size; drivers differ by about 1%
memory_gb_per_s: 4000          # Press reports (no public data sheet)
cache_mib: 60                  # Press reports (no public data sheet)
multiprocessors: 78            # Press reports (no public data sheet)
exponentials: 16               # CUDA C++ Programming Guide, throughput of arithmetic instructions
power_w: 400                   # Press reports (no public data sheet)
host_gb_per_s: 64              # PCIe 5.0 x16: Press reports (no public data sheet)
gpu_link: nvswitch             # NVIDIA HGX H20
gpu_link_gb_per_s: 450         # Press reports (no public data sheet), one direction
gpus_per_node: 8               # NVIDIA HGX H20
nvlink_domain: 8               # NVIDIA HGX H20
network: roce                  # Assumed: it depends on the site
network_gbps: 1600             # Assumed: it depends on the site
