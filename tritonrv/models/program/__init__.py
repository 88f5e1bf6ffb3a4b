"""Gets an exported program ready for Inductor. Read it in this order:

preparing.py  calls all the rest
simplifying.py  takes composite ops apart
interface.py  what the caller passes and gets back
sizes.py      torch's symbolic sizes as formulas
guards.py  the rules about sizes that torch has relied on
constants.py  works out whatever depends only on weights
fusion.py     finds what can be folded or fused into a product or a convolution
layers.py     puts our operators in the place of torch's, and packs their weights
"""
