# One machine. Give its number of GPUs as --num_processes: accelerate counts them only when it has
# no config file, and asks for the flag if it is missing.
# With no GPU, the processes share the CPU.
#   accelerate launch --config_file examples/launch/multi_gpu.yaml --num_processes 8 regenerate.py cifar10
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
gpu_ids: all
# Choose the precision with regenerate's own --precision.
mixed_precision: "no"
use_cpu: false
