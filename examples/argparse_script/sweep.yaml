# procpool-tune run examples/argparse_script/sweep.yaml
program: train.py
method: bayes
run_cap: 30
metric:
  name: accuracy
  goal: maximize
parameters:
  lr:
    distribution: log_uniform_values
    min: 1e-4
    max: 1e-1
  width:
    values: [32, 64, 128]
early_terminate:
  type: hyperband
  min_iter: 3

# These are not W&B's.
metrics:
  accuracy: 'accuracy (\S+)'
  loss: 'loss (\S+),'
timeout: 5m
gpus_per_trial: 0
warm_start: true
