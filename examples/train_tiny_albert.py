"""Trains a tiny ALBERT on a dataset, to show the input pipeline from end to end.

    python examples/train_tiny_albert.py out/quickstart --steps=2000

It prints the masked-LM loss and the sentence-order loss as it goes. `--cpu_devices=2` spreads
each batch over two virtual devices. For other hardware, pass its strategy to `train`.
"""

import argparse
import json
from collections.abc import Iterator

import keras
import tensorflow as tf

import albert_prep

EMBEDDING, HIDDEN, HEADS, LAYERS = 32, 64, 4, 2


class TinyAlbert(keras.Model):
    """Narrow embeddings, tied to the output, and one Transformer layer that is applied twice."""

    def __init__(self, vocab_size: int, length: int) -> None:
        super().__init__()
        layers = keras.layers
        self.tokens = layers.Embedding(vocab_size, EMBEDDING)
        self.positions = layers.Embedding(length, EMBEDDING)
        self.segments = layers.Embedding(2, EMBEDDING)
        self.widen = keras.Sequential([layers.LayerNormalization(), layers.Dense(HIDDEN)])
        self.attention = layers.MultiHeadAttention(HEADS, HIDDEN // HEADS)
        self.feed_forward = keras.Sequential(
            [layers.Dense(2 * HIDDEN, "gelu"), layers.Dense(HIDDEN)]
        )
        self.norms = [layers.LayerNormalization(), layers.LayerNormalization()]
        self.narrow = keras.Sequential(
            [layers.Dense(EMBEDDING, "gelu"), layers.LayerNormalization()]
        )
        self.token_bias = self.add_weight(shape=(vocab_size,), initializer="zeros")
        self.order = keras.Sequential([layers.Dense(HIDDEN, "tanh"), layers.Dense(2)])

    def call(self, batch: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of each masked token, and of the sentence order."""
        ids = batch["input_ids"]
        places = self.positions(tf.range(ids.shape[1]))
        x = self.widen(self.tokens(ids) + places + self.segments(batch["segment_ids"]))
        visible = batch["input_mask"][:, None, :] > 0
        for _ in range(LAYERS):
            x = self.norms[0](x + self.attention(x, x, attention_mask=visible))
            x = self.norms[1](x + self.feed_forward(x))
        masked = self.narrow(tf.gather(x, batch["masked_lm_positions"], batch_dims=1))
        token_logits = tf.einsum("bpe,ve->bpv", masked, self.tokens.embeddings) + self.token_bias
        return token_logits, self.order(x[:, 0])


def losses_of(model: TinyAlbert, batch: dict[str, tf.Tensor]) -> tf.Tensor:
    """The mean masked-LM loss and the mean sentence-order loss."""
    token_logits, order_logits = model(batch)
    entropy, weights = tf.nn.sparse_softmax_cross_entropy_with_logits, batch["masked_lm_weights"]
    by_token = entropy(batch["masked_lm_ids"], token_logits) * weights
    by_pair = entropy(batch["next_sentence_labels"][:, 0], order_logits)
    masked_lm = tf.math.divide_no_nan(tf.reduce_sum(by_token), tf.reduce_sum(weights))
    return tf.stack([masked_lm, tf.reduce_mean(by_pair)])


def train(dataset: str, batch_size: int, strategy: tf.distribute.Strategy) -> Iterator[tf.Tensor]:
    """Takes one step each time it is asked, and gives that step's two losses."""
    batches = strategy.distribute_datasets_from_function(
        lambda context: albert_prep.load_dataset(dataset, batch_size, input_context=context)
    )
    with tf.io.gfile.GFile(f"{dataset}/manifest.json") as file:
        vocab_size = json.load(file)["special_ids"]["vocab_size"]
    sample = next(iter(albert_prep.load_dataset(dataset, 1)))
    with strategy.scope():
        model = TinyAlbert(vocab_size, sample["input_ids"].shape[1])
        model(sample)  # makes the weights
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, 100_000, warmup_target=2e-3, warmup_steps=100
        )
        optimizer = keras.optimizers.Adam(rate)
        optimizer.build(model.trainable_variables)

    # XLA compiles each replica's own work. The exchange of gradients stays outside it.
    @tf.function(jit_compile=True)
    def gradients_of(batch: dict[str, tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            losses = losses_of(model, batch) / strategy.num_replicas_in_sync
        gradients = tape.gradient(losses, model.trainable_variables)
        return losses, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def replica_step(batch: dict[str, tf.Tensor]) -> tf.Tensor:
        losses, gradients = gradients_of(batch)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return losses

    @tf.function
    def step(batch: dict[str, tf.Tensor]) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(replica_step, (batch,)), axis=None)

    return map(step, batches)


def cpu_strategy(devices: int) -> tf.distribute.Strategy:
    """A strategy over virtual devices. It must be made before TensorFlow runs anything."""
    virtual = [tf.config.LogicalDeviceConfiguration()] * devices
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], virtual)
    return tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(devices)])


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a tiny ALBERT on a dataset.")
    parser.add_argument("dataset", help="the folder that --output_dir named")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--cpu_devices", type=int, default=1)
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    strategy = tf.distribute.get_strategy()
    if args.cpu_devices > 1:
        strategy = cpu_strategy(args.cpu_devices)
    print(f"{strategy.num_replicas_in_sync} replicas")

    steps, recent = train(args.dataset, args.batch_size, strategy), []
    for step in range(1, args.steps + 1):
        recent.append(next(steps))
        if step % max(1, args.steps // 10) == 0:
            masked_lm, order = tf.reduce_mean(recent, axis=0).numpy()
            print(f"step {step}: masked LM {masked_lm:.3f}, sentence order {order:.3f}", flush=True)
            recent.clear()


if __name__ == "__main__":
    main()
