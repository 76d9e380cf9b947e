"""The network behind `DeepGLMNetwork`: encoding, layers, optimisers, training and serving."""
