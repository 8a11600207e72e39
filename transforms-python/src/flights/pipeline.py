from flights import datasets
from transforms.api import Pipeline

pipeline = Pipeline()
pipeline.discover_transforms(datasets)
