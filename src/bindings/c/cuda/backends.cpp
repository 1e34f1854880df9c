// Apart, since it links from retain::cuda.
#include "bindings/c/model/handles.hpp"

using namespace retain::c;

static_assert(static_cast<int>(retain::Backend::cuda) == RETAIN_BACKEND_CUDA);

retain_status retain_model_with_backend(const retain_model* model, int64_t backend,
                                        retain_model** placed) {
  return guard(__func__, [&] {
    retain_model*& made = result(placed, "placed");
    const retain::Backend chosen = to_enum(backend, retain::Backend::cuda, "backend");
    const retain::Model changed = handle(model, "model").model.with_backend(chosen);
    made = new retain_model{{}, changed};
  });
}
