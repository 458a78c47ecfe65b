"""Loss scaling and prediction on several GPUs, which Keras does not share out properly under a MirroredStrategy."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


class SharedLossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step that overflows on any card. Keras asks only the first, before the gradients are summed."""

    def check_finite(self, grads: Any) -> Any:
        overflows = tf.cast(tf.logical_not(super().check_finite(grads)), tf.float32)
        return tf.equal(tf.distribute.get_replica_context().all_reduce("SUM", overflows), 0)


def shared_prediction(model: keras.Model, strategy: tf.distribute.Strategy) -> Callable[[Any], Any]:
    """A function like `predict_on_batch` that gives each card its part. A batch must divide by their number."""

    @tf.function(autograph=False)
    def forward(batch: Any) -> Any:
        def share(context: Any) -> Any:
            count, own = context.num_replicas_in_sync, context.replica_id_in_sync_group
            return keras.tree.map_structure(lambda x: tf.split(x, count)[own], batch)

        shares = strategy.experimental_distribute_values_from_function(share)
        outputs = strategy.run(lambda x: model(x, training=False), (shares,))
        return keras.tree.map_structure(
            lambda *parts: tf.concat(parts, 0), *strategy.experimental_local_results(outputs)
        )

    return forward
