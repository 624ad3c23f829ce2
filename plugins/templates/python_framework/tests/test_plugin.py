"""The plugin's logic, without a build: python3 -m unittest tests/test_plugin.py"""

import unittest

from muster_testing import Node, request

# isort: split
from muster_sdk import topology_of_count
from plugin import WitWorld


class Prefer(unittest.TestCase):
    def test_each_gpu_gets_a_worker(self):
        topology = topology_of_count("the test", None, 1, 0)
        self.assertEqual(Node(gpus=4).call(WitWorld().prefer, request(), topology).workers, 4)
