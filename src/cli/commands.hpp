// The commands and their options. Each run_*() returns our exit status.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <optional>
#include <string>

#include "binaries/reports/repair_report.hpp"
#include "cli/arguments.hpp"
#include "doctor/tools.hpp"
#include "launcher/ollama/attach.hpp"
#include "report/report.hpp"

namespace oldflame::cli {

// The options of `run` and `serve` that make their command a tenant of the card.
struct TenantOptions {
  std::optional<std::string> memory;
  std::optional<std::string> weight;
  std::optional<std::string> name;
};

// Sets their variables. Throws UsageError.
void export_tenant_options(const TenantOptions& options);

struct AttachOptions {
  launcher::ollama::Target target;
  bool json = false;
};

int run_attach(const AttachOptions& options);
int run_detach(const AttachOptions& options);

int run_inspect(const Words& paths, bool as_json);
// The output folder is as the user typed it.
int run_repair(const Words& paths, binaries::RepairOptions options, bool as_json);

int run_selftest(bool quick, bool as_json);
// `only` holds parts of the names of the cases to run; if it is empty, all run.
int run_bench(const Words& only, bool as_json);
int run_tune(bool as_json);

struct DoctorOptions {
  std::string root = "/";
  bool ask_driver = false;  // even with another root
  int timeout_seconds = 30;
  std::string log = "-";  // for `explain`
  bool json = false;
};

// Where this copy of Oldflame has its libraries, and looks for hosts.
doctor::Surroundings our_surroundings();

int run_doctor(const DoctorOptions& options);
int run_explain(const DoctorOptions& options);
int run_report(const report::Options& options, bool as_json);

struct MetricsOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 9477;
  bool once = false;  // print, and serve nothing
};

int run_status(bool json);
int run_metrics(const MetricsOptions& options);

// Adds the examples that end each --help. Call it once `app` has all its commands.
void add_examples(CLI::App& app);

}  // namespace oldflame::cli
