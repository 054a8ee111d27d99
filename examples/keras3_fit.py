"""Keras 3's `fit`, with no estimator: python keras3_fit.py MODEL.keras EPOCHS

Run again with more epochs, it ends with the weights that one unbroken run would have.
"""

import os
import sys

import keras

import input_gen as ig
import input_gen_models

path, epochs, steps_per_epoch = sys.argv[1], int(sys.argv[2]), 50
files = f"{input_gen_models.fashion_mnist_sample()}/train-*"
generator = ig.FilePatternInputGenerator(
    files, label_keys="label", batch_size=100, preprocess_fn=lambda f, y: (f["image"], y)
)

keras.utils.set_random_seed(0)
if os.path.exists(path):
    model = keras.models.load_model(path)
else:
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
        keras.layers.Dense(10, "softmax"),
    ]
    model = keras.Sequential([keras.Input((28, 28, 1)), *layers])
    model.compile("adam", "sparse_categorical_crossentropy")

# Keras may take a batch from an iterator and drop it, so each epoch gets its exact slice.
for epoch in range(int(model.optimizer.iterations) // steps_per_epoch, epochs):
    dataset = generator.create_dataset("train", start_step=epoch * steps_per_epoch).take(
        steps_per_epoch
    )
    model.fit(dataset, epochs=epoch + 1, initial_epoch=epoch, shuffle=False, verbose=2)
    model.save(path)
print("checksum", float(abs(model.get_weights()[0]).sum()))
