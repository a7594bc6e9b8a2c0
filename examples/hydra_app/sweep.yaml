# procpool-tune run examples/hydra_app/sweep.yaml
program: train.py
command:
  - ${interpreter}
  - ${program}
  - ${args_no_hyphens}
method: grid
metric:
  name: accuracy
  goal: maximize
parameters:
  model.C:
    values: [1, 10]
  model.gamma:
    values: [0.01, 0.2]
timeout: 5m
gpus_per_trial: 0
