dataset_kwargs:
  data_files:
    test: quiz-task/quiz-test.jsonl
    train: quiz-task/quiz-train.jsonl
dataset_path: json
doc_to_choice: options
doc_to_target: label
doc_to_text: 'Question: {{prompt}}

  Answer:'
metric_list:
- metric: acc
output_type: multiple_choice
task: quiz
test_split: test
training_split: train
