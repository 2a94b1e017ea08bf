"""An image EBM at default settings on MNIST: samples, inpainting, and anomaly detection.

    python benchmarks/neural_mnist.py MODEL.conca IMAGE.png

It trains only if MODEL.conca does not exist. The anomalies are Fashion-MNIST, from Debian's
package dataset-fashion-mnist.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.image import imsave
from sklearn.metrics import roc_auc_score
from timing import time_call
from torch import nn

import conca
from conca.neural import EBM

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
IMAGE_SIZE = 28
IDX_HEADER_BYTES = 16
GRID_COLUMN_COUNT = 20
MASKED_PIXEL_GRAY = 90


def train_classifier(images, labels):
    """Train a small CNN, independent of the EBM, and return its function to class probabilities."""
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Unflatten(1, (1, IMAGE_SIZE)),
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )
    optimizer = torch.optim.Adam(net.parameters(), lr=2e-3)
    inputs = torch.tensor(images) / 255
    targets = torch.tensor(labels).long()
    epoch_orders = [torch.randperm(len(inputs)) for _ in range(2)]
    for batch_indices in torch.cat(epoch_orders).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(inputs[batch_indices]), targets[batch_indices]).backward()
        optimizer.step()

    def predict_probabilities(new_images):
        return net(torch.tensor(new_images) / 255).softmax(1).detach().numpy()

    return predict_probabilities


def load_or_train_model(model_path, images):
    if not model_path.exists():
        seconds, model = time_call(EBM(random_state=0).fit, images, clock=time.process_time)
        conca.save(model, model_path)
        print(f"trained in {seconds:.0f} s of CPU time")
    return conca.load(model_path)


def report_classifier(predict_probabilities, images, labels):
    probabilities = predict_probabilities(images)
    print(f"classifier test accuracy: {np.mean(probabilities.argmax(1) == labels):.1%}")
    print(f"test digits with confidence above 90%: {np.mean(probabilities.max(1) > 0.9):.0%}")


def evaluate_samples(model, predict_probabilities):
    """Print the quality and class balance of 500 samples, and return them."""
    seconds, samples = time_call(model.sample, 500, seed=0, clock=time.process_time)
    print(f"500 samples in {seconds:.1f} s of CPU time")
    probabilities = predict_probabilities(samples)
    print(f"samples with confidence above 90%: {np.mean(probabilities.max(1) > 0.9):.0%}")
    frequencies = np.bincount(probabilities.argmax(1), minlength=10) / len(samples)
    print("frequency of each digit:", frequencies)
    return samples


def evaluate_inpainting(model, predict_probabilities, masked_images, labels):
    """Print the classifier's accuracy with and without inpainting, and return the completions."""
    completions = np.concatenate(
        [model.sample(1, given=image, seed=seed) for seed, image in enumerate(masked_images)]
    )
    variants = {"inpainted": completions, "set to zero": np.nan_to_num(masked_images)}
    for name, images in variants.items():
        accuracy = np.mean(predict_probabilities(images).argmax(1) == labels)
        print(f"lower half {name}: {accuracy:.0%} are classified as the original digit")
    return completions


def report_anomaly_detection(model, digits, fashion_directory):
    content = gzip.decompress((fashion_directory / "t10k-images-idx3-ubyte.gz").read_bytes())
    pixels = np.frombuffer(content, np.uint8, offset=IDX_HEADER_BYTES)
    anomalies = pixels.reshape(-1, IMAGE_SIZE, IMAGE_SIZE)
    energies = model.energy(np.concatenate([digits, anomalies]))
    is_anomaly = np.repeat([False, True], [len(digits), len(anomalies)])
    print(f"anomaly AUC against Fashion-MNIST: {roc_auc_score(is_anomaly, energies):.4f}")


def save_image_grid(path, images):
    grid = images.reshape(-1, GRID_COLUMN_COUNT, IMAGE_SIZE, IMAGE_SIZE).transpose(0, 2, 1, 3)
    imsave(path, grid.reshape(-1, GRID_COLUMN_COUNT * IMAGE_SIZE), cmap="gray")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_path", type=Path)
    parser.add_argument("image_path", type=Path)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    mnist = dict(np.load(DATA_DIRECTORY / "mnist" / "mnist.npz"))
    test_images = mnist["x_test"]
    test_labels = mnist["y_test"]
    model = load_or_train_model(arguments.model_path, mnist["x_train"])
    predict_probabilities = train_classifier(mnist["x_train"], mnist["y_train"])
    report_classifier(predict_probabilities, test_images, test_labels)
    samples = evaluate_samples(model, predict_probabilities)

    masked_images = test_images[:100].astype(np.float32)
    masked_images[:, IMAGE_SIZE // 2 :] = np.nan
    completions = evaluate_inpainting(
        model, predict_probabilities, masked_images, test_labels[:100]
    )
    report_anomaly_detection(model, test_images, arguments.fashion)

    grid_rows = [
        samples[: 6 * GRID_COLUMN_COUNT],
        np.nan_to_num(masked_images[:GRID_COLUMN_COUNT], nan=MASKED_PIXEL_GRAY),
        completions[:GRID_COLUMN_COUNT],
    ]
    save_image_grid(arguments.image_path, np.concatenate(grid_rows))


if __name__ == "__main__":
    main()
