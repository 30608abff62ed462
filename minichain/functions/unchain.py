"""Cutting a graph. These become methods of Variable."""

from minichain.core.config import config
from minichain.core.observer import refuse_recording
from minichain.core.variable import Variable, VariableNode, gone


def unchain_node(node: VariableNode) -> None:
    """Cut the edge between a node and its creator, in both directions."""
    if config.recorder is not None:
        config.recorder.unchained(node)
    if node.creator is not None:
        node.creator.outputs = [gone if ref() is node else ref for ref in node.creator.outputs]
        node.creator = None


def unchain(self: Variable) -> None:
    """Forget the creator: this Variable becomes a leaf."""
    unchain_node(self.node)
    self.node.severed_at = None  # a gradient without a graph is now a constant on purpose


def unchain_backward(self: Variable) -> None:
    """Cut up the whole graph behind this Variable, as truncated BPTT needs."""
    refuse_recording("calls unchain_backward")
    nodes = [self.node]
    while nodes:
        node = nodes.pop()
        if hasattr(node.creator, "unfold"):  # it stands for a graph, of which this is only a part
            node.creator.unfold()
        if function := node.creator:
            for output in [ref() for ref in function.outputs]:
                if output is not None:
                    unchain_node(output)
            nodes += function.inputs
            function.inputs = ()
