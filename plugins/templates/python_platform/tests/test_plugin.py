"""The plugin's logic, without a build: python3 -m unittest tests/test_plugin.py"""

import unittest

from muster_testing import Node, request

# isort: split
from muster_sdk import Refusal
from plugin import WitWorld


def detect(rank):
    node = Node(env={"EXAMPLE_HOSTS": "a,b", "EXAMPLE_RANK": rank})
    return node.call(WitWorld().detect, request())


class Detect(unittest.TestCase):
    def test_a_node_gets_its_place(self):
        self.assertEqual(detect("1").value.topology.place.value.index, 1)

    def test_a_rank_past_the_list_is_refused(self):
        self.assertRaisesRegex(Refusal, "lists 2 nodes", detect, "2")
