# Written by `hard-bench register`. To change it, include it from a file of your own.
include: PACKAGE/tasks/_common_yaml
task: hardbench_notes_learnable
dataset_name: notes_learnable
dataset_kwargs:
  home: PROJECT/hard-bench
test_split: test
num_fewshot: 9
