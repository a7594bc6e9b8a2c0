import logging

logging.basicConfig(level=logging.INFO, filename="train.log")
logging.getLogger("noisy").setLevel(logging.ERROR)
log = logging.getLogger(__name__)


def train(config):
    log.info("x is %s", config["x"])
    seen = log.name, log.getEffectiveLevel(), logging.getLogger("noisy.part").getEffectiveLevel()
    log.setLevel(logging.DEBUG)
    return seen
