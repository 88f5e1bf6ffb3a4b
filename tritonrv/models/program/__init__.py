"""Gets an exported program ready for Inductor. Read it in this order:

simplifying.py       takes composite ops apart
shared_keys.py       lets attention read keys that the model would copy for each head
preparing.py         calls most of the rest
refusals.py          what no model can have
interface.py         what the caller passes and gets back
sizes.py             torch's symbolic sizes as formulas
shortest.py          checks that a size may be 1
guards.py            the rules about sizes that torch has relied on
constants.py         works out whatever depends only on weights
fusion.py            finds what can be folded or fused into a product or a convolution
layers.py            puts our operators in the place of torch's, and packs their weights
quantised_layers.py  does the same for layers whose weights are quantised
replacing.py         how those two change the graph
rotations.py         finds rotary position embeddings
outputs.py           returns the results, and updates the state
in_place.py          updates a slice of the state where it lies
"""
