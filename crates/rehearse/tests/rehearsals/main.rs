mod figures;
mod findings;
mod fixture;
mod formats;
