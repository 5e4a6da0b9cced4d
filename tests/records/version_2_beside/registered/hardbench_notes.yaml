# Written by `hard-bench register`. To change it, include it from a file of your own.
include: PACKAGE/tasks/_common_yaml
task: hardbench_notes
dataset_name: notes_loss
dataset_kwargs:
  home: PROJECT/hard-bench
test_split: test
num_fewshot: 9
