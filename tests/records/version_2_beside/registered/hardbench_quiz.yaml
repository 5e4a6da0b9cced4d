# Written by `hard-bench register`. To change it, include it from a file of your own.
include: PACKAGE/tasks/_source_yaml
task: hardbench_quiz
dataset_name: quiz_loss
dataset_kwargs:
  home: PROJECT/hard-bench
