"""The bundled example: Fashion-MNIST test images and the models trained for them."""
