"""A script written for TensorFlow, which `python -m ckptcodec.compat` runs without it."""

import math
import sys

import tensorflow as tf

print(sum(math.prod(shape) for _, shape in tf.train.list_variables(sys.argv[1])))
