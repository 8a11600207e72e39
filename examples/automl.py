"""AutoML: the learner and its settings, chosen within 30 seconds."""

from pyspark.sql import SparkSession
from sklearn.metrics import r2_score

import housing
from cupola import split, tune

rows, label = housing.load()
training, test = split(rows, 0.8)
frame = SparkSession.builder.getOrCreate().createDataFrame(training)  # pandas serves as well.

result = tune(frame, label, time_budget=30, metric="r2", learner=["lightgbm", "xgboost"])

print(result.trials.nlargest(5, "score")[["learner", "learning_rate", "rounds", "score"]])
print(f"Test R2: {r2_score(test[label], result.adapter.predict(test)['prediction']):.4f}")
