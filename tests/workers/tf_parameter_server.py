"""ParameterServerStrategy: the chief has the workers count, and the others serve for ever."""

import json
import os

import tensorflow as tf

config = json.loads(os.environ["TF_CONFIG"])
# SageMaker calls the chief `master`, which this strategy does not know.
if "master" in config["cluster"]:
    config["cluster"]["chief"] = config["cluster"].pop("master")
    config["task"]["type"] = config["task"]["type"].replace("master", "chief")
    os.environ["TF_CONFIG"] = json.dumps(config)
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type != "chief":
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id).join()

strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    counters = [tf.Variable(0) for _ in config["cluster"]["ps"]]
count = tf.function(lambda: [counter.assign_add(1) for counter in counters])
for _ in range(5):
    coordinator.schedule(count)
coordinator.join()
counts = {counter.device.split("/")[3]: int(counter.numpy()) for counter in counters}
print("RESULT", json.dumps({"rank": 0, "counts": counts}), flush=True)
