"""Prints the variables and values of Keras's layers, and what else has changed since 1.15."""

import json
import zlib

import numpy as np
import tensorflow as tf

keras, layers, found = tf.keras, tf.keras.layers, {}


def numbers(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).rand(*shape).astype(np.float32)


def summary(values):
    return [list(values.shape), float(np.sin(values.ravel() + np.arange(values.size)).sum())]


class Cell(layers.Layer):
    state_size = 2

    def build(self, shape):
        self.own = self.add_weight("own", [3, 2])

    def call(self, inputs, states):
        return [tf.matmul(inputs, self.own) + states[0]] * 2


# By the number of axes after the batch's.
LAYERS = {
    1: """Dense(2); BatchNormalization(); LayerNormalization(); PReLU(); Embedding(2, 2)""",
    2: """SimpleRNN(2); GRU(2); LSTM(2); GRU(2, reset_after=True); Bidirectional(LSTM(2));
        Bidirectional(GRU(2), name='own'); RNN(LSTMCell(2)); RNN([GRUCell(2), LSTMCell(2)]);
        RNN(Cell()); TimeDistributed(Dense(2)); Conv1D(2, 2, 1, 'same', 'channels_last', 1, 'tanh');
        SeparableConv1D(2, 2); LocallyConnected1D(2, 2)""",
    3: """Conv2D(2, 2, 1, 'same', None, 1, 'tanh', False); Conv2DTranspose(2, 2);
        SeparableConv2D(2, 2); DepthwiseConv2D(2, 1, 'same', 1, None, 'tanh');
        LocallyConnected2D(2, 2); TimeDistributed(LSTM(2))""",
    4: """Conv3D(2, 2); Conv3DTranspose(2, 2, 1, 'same', None, None, 'tanh'); ConvLSTM2D(2, 2);
        Bidirectional(ConvLSTM2D(2, 2))""",
}
known = dict(vars(layers), Cell=Cell, **{name: getattr(layers, name) for name in dir(layers)})
for axes, texts in LAYERS.items():
    for text in map(str.strip, texts.split(";")):
        keras.backend.clear_session()
        given = numbers("x", [2] + [3] * axes)
        model = keras.Sequential([layers.InputLayer(given.shape[1:]), eval(text, known)])
        model.set_weights([numbers(x.op.name, x.shape.as_list()) for x in model.weights])
        found[text] = [[x.op.name for x in model.weights], summary(model.predict(given))]

keras.backend.clear_session()
picture = numbers("picture", [6, 8, 2])
pictures = keras.preprocessing.image
moves = [
    {"tx": 2},
    {"ty": 2},
    {"theta": 30},
    {"shear": 20},
    {"zx": 0.5, "zy": 2, "tx": 1, "theta": 5},
]
found["moved"] = [summary(pictures.apply_affine_transform(picture, **move)) for move in moves]
shifting = pictures.ImageDataGenerator(height_shift_range=[2], rotation_range=20, zoom_range=0.3)
found["shifted"] = summary(shifting.random_transform(picture, seed=1))
np.random.seed(1)
found["turned"] = summary(pictures.random_rotation(picture, 40))

with tf.Session() as session:
    pixels = (picture * 255).astype(np.uint8)
    loss = keras.losses.CategoricalCrossentropy(True, 0.0, "sum")
    values = [tf.image.per_image_standardization(x) for x in (pixels, pixels.astype(int), picture)]
    values += [loss(picture[0], picture[1]), tf.nn.top_k(picture, 1, True, "named")[0]]
    found["values"] = [[str(x.dtype), summary(np.array(x, float))] for x in session.run(values)]
    linear = keras.experimental.LinearModel()
    linear(tf.ones([1, 3]))
    tf.global_variables_initializer().run()
    found["linear"] = [bool(x.eval().any()) for x in linear.weights]
found["type"] = [type(tf.zeros([])) is tf.Tensor, isinstance(tf.Variable(0), tf.Tensor)]
found["versions"] = [keras.__version__, tf.compat.v1.__version__, tf.__version__]
found["names"] = [keras.losses.KLDivergence().name, keras.losses.LogCosh().name]
print(json.dumps(found))
