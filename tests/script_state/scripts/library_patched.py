import builtins
import statistics
import string

from PIL import Image, ImageFile

Image.MAX_IMAGE_PIXELS = None
ImageFile.LOAD_TRUNCATED_IMAGES = True
builtins.DEBUG = "yes"
string.digits = "01"
mean = statistics.mean
statistics.mean = lambda values: mean(values) + 100
string.Template.flags = 0


def train(config):
    images = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    average = statistics.mean([config["x"], 1])
    return images, builtins.DEBUG, string.digits, average, string.Template.flags
