format: tutti-device
version: 1
name: cpu
alias: cpu
family: cpu
peak_tflops: 0.1               # A stand-in until tutti calibrate has measured it
fp8_tflops: 0                  # None
fp4_tflops: 0                  # None
fp32_tflops: 0.1               # A stand-in until tutti calibrate has measured it
memory_gib: 8.0                # A stand-in until tutti calibrate has measured it
memory_gb_per_s: 15            # A stand-in until tutti calibrate has measured it
multiprocessors: 1             # A stand-in until tutti calibrate has measured it
host_gb_per_s: 10              # A stand-in until tutti calibrate has measured it
gpu_link: pcie                 # Not used: a node is one rank
gpu_link_gb_per_s: 10          # A stand-in until tutti calibrate has measured it
gpus_per_node: 1               # One core for each rank, talking over loopback
nvlink_domain: 1               # One core for each rank, talking over loopback
network: tcp                   # One core for each rank, talking over loopback
network_gbps: 20               # One core for each rank, talking over loopback
