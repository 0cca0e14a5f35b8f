#pragma once

#include "json_file.h"
#include "tensortap/rundir/job.h"

namespace tensortap::detail {

inline Json job_json(const Job& job) {
  return {{"id", job.id}, {"master", job.master}, {"size", job.size}, {"agent", job.agent}};
}

inline Job job_from(const Json& json) {
  return {.id = json.at("id"),
          .master = json.at("master"),
          .size = json.at("size"),
          .agent = json.at("agent")};
}

}  // namespace tensortap::detail
