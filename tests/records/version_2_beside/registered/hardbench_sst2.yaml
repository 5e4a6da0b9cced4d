# Written by `hard-bench register`. To change it, include it from a file of your own.
include: PACKAGE/tasks/hardbench_sst2.yaml
