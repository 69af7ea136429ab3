import onnx
import skimage.data
from PIL import Image

from tests.support.photos import with_statistics


def write(folder):
    model = with_statistics("imagenet")
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_value = 64
    onnx.save(model, folder / "classifier.onnx")
    Image.fromarray(skimage.data.chelsea()).save(folder / "cat.png")
