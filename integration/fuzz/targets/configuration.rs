#![no_main]
softib_fuzz::fuzz!(softib_fuzz::Configurations);
