folds: 3
model:
  C: 1.0
  gamma: 0.01
