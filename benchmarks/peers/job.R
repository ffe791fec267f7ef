# R's side of job.py: the job as mgcv formulas, and the writing of a run.

folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name, ...) read.csv(file.path(folder, paste0(name, ".csv")), ...)
data <- read("data")
probes <- read("probes")
settings <- read("settings")
terms <- read("terms", colClasses = "character")
linear <- terms$covariates[terms$sizes == ""]
probes[setdiff(names(data), names(probes))] <- 0.5  # predict() asks for the mean's covariates too

# One side's terms, with cubic P-splines for the smooths.
labels_of <- function(side) {
  with(lapply(terms[terms$side == side, ], gsub, pattern = " ", replacement = ", "), {
    kind <- ifelse(grepl(",", covariates), "te", "s")
    ifelse(sizes == "", covariates, sprintf("%s(%s, bs = 'ps', k = c(%s))", kind, covariates, sizes))
  })
}
formulas <- list(reformulate(labels_of("mean"), "y"), reformulate(labels_of("sigma")))

write_run <- function(index, form, seconds, chain, quantities) {
  run <- data.frame(form, seconds, chain, unname(quantities))
  write.csv(run, file.path(folder, sprintf("run-%d.csv", index)), row.names = FALSE)
}
