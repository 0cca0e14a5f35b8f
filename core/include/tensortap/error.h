#pragma once

#include <stdexcept>

namespace tensortap {

/// Every failure of set-up or reading. The message names the thing, the cause and the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An unknown setting, a bad value or a bad argument.
class BadValueError : public Error {
 public:
  using Error::Error;
};

/// The path holds no run.
class NoRunError : public Error {
 public:
  using Error::Error;
};

/// Stored bytes fail their checksum or are gone. Other records stay readable.
class DamageError : public Error {
 public:
  using Error::Error;
};

}  // namespace tensortap
