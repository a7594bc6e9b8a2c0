"""Tunes a pipeline on scikit-learn's digits. Poor configs are dropped after a fold or two."""

from scipy.stats import loguniform
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from procpool_tune.integrations.sklearn import SearchCV

x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
search = SearchCV(
    make_pipeline(MinMaxScaler(), SVC()),
    {"svc__C": loguniform(0.1, 100), "svc__gamma": loguniform(1e-3, 1)},
    num_samples=20,
    scheduler="asha",
    timeout=60,
    seed=0,
).fit(x, y)
print(f"held-out accuracy {search.score(x_test, y_test):.3f} with {search.best_params_}")
