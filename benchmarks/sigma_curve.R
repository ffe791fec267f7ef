# mgcv's gaulss on each data set in a folder: Rscript sigma_curve.R FOLDER
# jobs.csv lists them. Each NAME.csv has the rows to fit, then the points to predict at, where y is missing.
suppressMessages(library(mgcv))
folder <- commandArgs(TRUE)[1]
jobs <- read.csv(file.path(folder, "jobs.csv"))
fit_one <- function(i) {
  data <- read.csv(file.path(folder, paste0(jobs$name[i], ".csv")))
  predict_sigma <- function(sigma) {
    formulas <- list(as.formula(jobs$mean[i]), as.formula(paste("~", sigma)))
    fit <- gam(formulas, family = gaulss(), data = data[!is.na(data$y), ])
    1 / predict(fit, data[is.na(data$y), ], type = "response")[, 2]
  }
  sigmas <- data.frame(default = predict_sigma(jobs$default[i]), large = predict_sigma(jobs$large[i]))
  write.csv(sigmas, file.path(folder, paste0(jobs$name[i], ".out")), row.names = FALSE)
}
left <- which(!file.exists(file.path(folder, paste0(jobs$name, ".out"))))
invisible(parallel::mclapply(left, fit_one, mc.cores = as.integer(commandArgs(TRUE)[2])))
