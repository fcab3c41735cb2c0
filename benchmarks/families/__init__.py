"""The race's models. Those in NAME.py are written in the Keras 3 API, and take either Keras or mila as `keras`.

NAME_torch.py has their twins, as an expert writes them in PyTorch. They are apart so that no runner imports another's
library. A twin takes and gives images with the channels first.
"""
