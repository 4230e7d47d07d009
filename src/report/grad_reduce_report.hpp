#pragma once

#include <iosfwd>

#include "model/model.hpp"
#include "results/grad_reduce.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

Value grad_reduce_value(const Model& model, const GradReduceResult& result);

/// `data` is a `grad_reduce_value`.
void print_grad_reduce(const Value& data, std::ostream& out);

}  // namespace tutti
