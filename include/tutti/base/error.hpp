#pragma once

#include <stdexcept>

namespace tutti {

/// The base of everything tutti throws. Thrown as itself, it means that a run or a check failed: exit status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A flag, file or argument breaks a rule. The message names it, its value and the rule. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A back end that was asked for is not built, not installed or has no hardware here. Exit status 2.
class UnavailableError : public Error {
 public:
  using Error::Error;
};

/// Another rank died or disagreed, or the fabric failed.
class TransportError : public Error {
 public:
  using Error::Error;
};

/// Another rank did not answer before the deadline.
class TimeoutError : public TransportError {
 public:
  using TransportError::TransportError;
};

}  // namespace tutti
