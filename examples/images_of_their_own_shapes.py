"""Raw images of two shapes, read by a data_info.csv: python images_of_their_own_shapes.py DIR"""

import pathlib
import sys

import fashion_mnist
import tensorflow as tf

import input_gen as ig

folder = pathlib.Path(sys.argv[1])
with tf.io.TFRecordWriter(str(folder / "test.tfrecord")) as writer:
    for index, image in enumerate(fashion_mnist.load("test")[0].astype("float32") / 255):
        stored = (example := tf.train.Example()).features.feature
        stored["image"].bytes_list.value.append(image.tobytes())
        stored["image_shape"].int64_list.value.extend((14, 56, 1) if index % 2 else (28, 28, 1))
        writer.write(example.SerializeToString())
(folder / "data_info.csv").write_text("""name,type,shape,isbyte,length_type,default
image,float32,"(784,)",True,fixed,
image_shape,int64,"(3,)",False,fixed,""")

singly = ig.FilePatternInputGenerator(folder, batch_size=1).create_dataset("eval")
print([tuple(batch["image"].shape) for batch in singly.take(2)])
spec = ig.load_specs(folder / "data_info.csv")["image"]
specs = {
    "image": spec.replace(shape=(None, None, 1), keep_shape=True)
}  # A conv needs the channels.
for batch in (
    ig.FilePatternInputGenerator(folder, feature_spec=specs).create_dataset("eval").take(1)
):
    print(
        tf.keras.layers.Conv2D(8, 3)(batch["image"]).shape,
        batch["image_shape"][:2].numpy().tolist(),
    )
