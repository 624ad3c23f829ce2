"""Serves variables as the task that the first argument, a TF_CONFIG, describes."""

import json
import sys

import tensorflow as tf

config = json.loads(sys.argv[1])
tf.config.set_visible_devices([], "GPU")
tf.distribute.Server(
    config["cluster"],
    job_name=config["task"]["type"],
    task_index=config["task"]["index"],
    config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}),
).join()
